"""Run steps on many images, and store their results together with the corrections of users."""
