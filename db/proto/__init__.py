"""Protobuf classes for stored values. Payloads never pass through them."""
