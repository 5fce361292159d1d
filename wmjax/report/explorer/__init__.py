"""The ride explorer: one offline HTML page. Its markup, style and scripts are in `templates/explorer`."""

from wmjax.report.explorer.page import explore

__all__ = ["explore"]
