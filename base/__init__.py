"""What every layer uses: errors, element types, threads and the JIT. It knows of no other."""
