"""Drives the real engines at random, with the rig's steps and monitors."""
