"""Requests and workflows."""

from fastapi import APIRouter

router = APIRouter(tags=["workflows"])
