"""Plots and the HTML page that holds them."""

from wsvd_cli.report.page import write_report

__all__ = ["write_report"]
