"""These files read the rows that logging tools and providers export."""
