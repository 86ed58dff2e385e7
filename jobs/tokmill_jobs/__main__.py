from tokmill_jobs.cli import main

main()
