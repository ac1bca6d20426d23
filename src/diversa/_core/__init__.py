"""What every package needs: arrays, checks, errors, resources and display."""
