"""These files read the requests and responses of one API each."""
