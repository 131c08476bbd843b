"""Dbs in object stores, such as S3, through obstore."""
