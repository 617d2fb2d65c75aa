"""Find, separate and measure nuclei."""
