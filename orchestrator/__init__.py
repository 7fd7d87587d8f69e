"""Orch, a distributed build orchestrator."""
