/* Stands in for the list that covey cc writes, so that the runtime can be checked alone. */
SITE("a.c:1", site)
