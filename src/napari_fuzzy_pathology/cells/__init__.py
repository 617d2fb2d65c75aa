"""What nuclei are: their stains, markers, classes and regions."""
