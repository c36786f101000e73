"""Stage three, on every call: texts and options become a `Batch`, through a back end."""
