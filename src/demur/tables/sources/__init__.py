"""Where labelled rows come from: memory or Dask here, and files in `files`."""
