"""The work that the Beam graph schedules, a module a pass. None of it imports Beam."""
