"""What a sweep will run: its settings, and the jobs that they fall into."""
