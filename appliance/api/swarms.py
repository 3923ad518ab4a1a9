"""Swarms."""

from fastapi import APIRouter

router = APIRouter(tags=["swarms"])
