"""The panels. Each collects arguments, calls a public function and displays the result."""
