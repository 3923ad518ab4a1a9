"""Backups, clean-up, health and metrics."""

from fastapi import APIRouter

router = APIRouter(tags=["upkeep"])
