"""Data in; a widget, HTML or text out."""
