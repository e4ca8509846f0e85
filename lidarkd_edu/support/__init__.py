"""What any program needs: errors, safe files, settings, the terminal, process groups."""
