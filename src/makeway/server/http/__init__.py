"""What all protocols share: access, errors, logging, and sending a reply."""
