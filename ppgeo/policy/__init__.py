"""The policy network: an encoder, an optional depth input and a head."""
