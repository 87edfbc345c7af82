"""Run folders: the schema, durable writes, and what a resumed sweep may reuse."""
