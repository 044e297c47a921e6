"""Checks of a fit, and the HTML page that shows them."""

from wsvd_cli.report.page import write_report

__all__ = ["write_report"]
