"""Running a site with pipit's own commands, page and metrics."""
