"""Mutation testing for a suite: which checks would a plainly wrong reply pass?"""
