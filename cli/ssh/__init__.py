"""The way in for people who come by SSH: their keys, and the forced command."""
