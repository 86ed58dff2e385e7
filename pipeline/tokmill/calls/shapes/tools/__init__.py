"""The rows that logging tools and providers export."""
