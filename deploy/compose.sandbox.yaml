# Gives the containers the full sandbox. It makes a user namespace, mounts in it, and needs a /proc with nothing masked.
x-sandbox: &sandbox
  security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]

services:
  coordinator: *sandbox
  worker-cpu: *sandbox
  worker-cuda: *sandbox
