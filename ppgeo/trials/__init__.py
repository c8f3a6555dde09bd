"""Reports on road trials: autonomy, events and a route map."""
