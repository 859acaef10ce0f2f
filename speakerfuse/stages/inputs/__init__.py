"""Loading, checking and matching the inputs that several stages share."""
