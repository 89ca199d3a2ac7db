"""Each route translates one protocol to requests, and events back."""
