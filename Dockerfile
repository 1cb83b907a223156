# `make image` gathers these files, and then builds this.
FROM scratch
COPY target/image/ /
ENV PATH=/usr/local/bin:/usr/bin:/bin
USER 65532:65532
ENTRYPOINT ["covey"]
