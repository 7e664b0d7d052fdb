"""Every guess about which files to read, and how. All of them follow one rule.

1. An option, or else the file's extension, decides first.
2. A guess is taken only if it accounts for every sampled line. If the user asked to skip bad rows, a few lines may
   be accounted for as bad rows.
3. Each guess, and each file that it leaves out, comes with a note for the user.
4. Where two readings fit, the job stops, and the error names the options that settle it.
"""
