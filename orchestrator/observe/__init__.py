"""The event stream and the history of builds."""
