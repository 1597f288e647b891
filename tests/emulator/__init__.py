"""Runs the unchanged files of kernels/ on the CPU, through the product's own launchers.

It proves a kernel's logic and its launch. It cannot see a missing atomic, and says nothing about speed.
"""
