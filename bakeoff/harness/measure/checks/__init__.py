"""Is a result right, and was the work really done inside the call?"""
