"""Every change that tfnb makes to another library's code: `catalogue` lists them, and `registry` installs them."""
