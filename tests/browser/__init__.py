"""Tests that drive JupyterLab in Chromium, and the main ones in Firefox too."""
