"""Code shared by all pages: signing in, forms and outage notices."""
