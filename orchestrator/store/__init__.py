"""Blobs, trees and the action cache."""
