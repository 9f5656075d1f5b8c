"""What the tests share: tiny networks, the back ends that serve them, sample data, threads and child processes."""
