"""Training rows and queries on a Dask cluster. Only `client` can be imported if Dask is not installed."""
