"""All storage. Nothing outside this package imports Redis or SQLAlchemy."""
