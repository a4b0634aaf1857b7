"""What every kind of supervisor must do."""
