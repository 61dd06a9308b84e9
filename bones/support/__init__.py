"""What every layer uses: errors, the console, files, caches, settings and the device."""
