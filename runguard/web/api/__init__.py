"""The JSON API. Each module lists its routes in `ENDPOINTS`."""
