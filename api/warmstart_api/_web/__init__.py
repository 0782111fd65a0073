"""The HTTP side: routes for programs, pages for people, and the checks in front of both."""
