"""What a hint is: its forms, its names, and the fields and signatures that it declares."""
