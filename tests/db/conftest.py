from support.stores import dead_endpoint, proxy, s3, url  # noqa: F401
