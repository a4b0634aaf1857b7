"""Supervisors, their queue of jobs, and their workers."""
