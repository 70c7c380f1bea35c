# The libraries that `make MINIMAL=1` leaves out, unless WITH="NAME ..." asks for them. The ordinary build has them all.
#
# Without a library, minimal/without_NAME.c takes the place of its sources, and the headers in minimal/without_NAME/ that
# of its own. With it, those sources link it, through minimal/linked.h, where the ordinary build would load it.

# $(call optional,NAME,SOURCES,HEADER,PKG-CONFIG'S NAMES,LINKER'S FLAGS WITHOUT PKG-CONFIG,DEBIAN'S PACKAGES,OTHER NAMES IT NEEDS)
optional = $(eval OPTIONAL += $(1))$(eval $(1)_SOURCES := $(2))$(eval $(1)_HEADER := $(3))$(eval $(1)_PACKAGES := $(4))$(eval \
	$(1)_LIBS := $(5))$(eval $(1)_DEBIAN := $(6))$(eval $(1)_NEEDS := $(7))

$(call optional,jansson,formats/json.c formats/safetensors% formats/archive/% formats/hub/% train/checkpoint/% pretrained/% \
	$(patsubst %,nn/models/%.c,config encoder bert llama vit),jansson.h,jansson,-ljansson,libjansson-dev)
$(call optional,zip,formats/archive/zip.c,zip.h,libzip,-lzip -lz,libzip-dev,jansson)
$(call optional,curl,formats/hub/http.c,curl/curl.h,libcurl,-lcurl,libcurl4-openssl-dev,jansson)
$(call optional,tokenizer,data/text/tokenizer/% $(patsubst %,data/text/%.c,dataset labels records),oniguruma.h utf8proc.h, \
	oniguruma libutf8proc,-lonig -lutf8proc,libonig-dev libutf8proc-dev,jansson)
$(call optional,zlib,formats/gzip.c,zlib.h,zlib,-lz,zlib1g-dev)
$(call optional,png,formats/image/png_% formats/image/libpng.c,png.h,libpng,-lpng -lz,libpng-dev)
$(call optional,jpeg,formats/image/jpeg_read.c,jconfig.h,libjpeg,-ljpeg,libjpeg-dev)
$(call optional,webp,formats/image/webp_read.c,webp/demux.h,libwebpdemux libwebp,-lwebpdemux -lwebp,libwebp-dev)
$(call optional,gif,formats/image/gif_read.c,gif_lib.h,,-lgif,libgif-dev)
$(call optional,tiff,formats/image/tiff_read.c,tiffio.h,libtiff-4,-ltiff,libtiff-dev)
$(call optional,csv,formats/table/cells.c,csv.h,,-lcsv,libcsv-dev)
$(call optional,protobuf,formats/protobuf.c onnx/% train/logs/tensorboard.c train/logs/event.proto,protobuf-c/protobuf-c.h, \
	libprotobuf-c,-lprotobuf-c,libprotobuf-c-dev protobuf-c-compiler libonnx-dev)
$(call optional,dlpack,formats/dlpack.c,dlpack/dlpack.h,,,libdlpack-dev)
$(call optional,openblas,device/cpu/runtime/blas.c,cblas.h,,$(if $(filter openblas,$(WITH)), \
	$(foreach folder,$(OPENBLAS_DIR),-L$(folder) -Wl,-rpath,$(folder)) -lopenblas),libopenblas-openmp-dev,openmp)
$(call optional,onednn,device/cpu/runtime/onednn%,oneapi/dnnl/dnnl.h,,-ldnnl,libdnnl-dev,openmp)
$(call optional,openmp,device/cpu/runtime/team.c,omp.h,,-fopenmp,gcc or libomp-dev)
$(call optional,uv,,uv.h,libuv,-luv,libuv1-dev)
$(call optional,mvec)
$(call optional,avx512)
$(call optional,cuda,,,,,,plugins)
$(call optional,mpi,,,,,,plugins)
$(call optional,plugins,core/library.c device/plugin.c,,,-ldl)

ifneq ($(filter-out $(OPTIONAL),$(WITH)),)
$(error WITH has $(filter-out $(OPTIONAL),$(WITH)), but takes only: $(sort $(filter-out plugins,$(OPTIONAL))))
endif
INCLUDED := $(sort $(WITH) $(foreach name,$(WITH),$($(name)_NEEDS)))
LEFT_OUT := $(filter-out $(INCLUDED),$(OPTIONAL))
LEFT_OUT_SOURCES := $(foreach name,$(LEFT_OUT),$($(name)_SOURCES))

# $(call package_flags,OPTIONS,NAME) asks pkg-config, if there is one and it knows the library.
package_flags = $(if $($(2)_PACKAGES),$(shell $(PKG_CONFIG) $(1) $($(2)_PACKAGES) 2>/dev/null))
included_libs = $(foreach name,$(INCLUDED),$(or $(strip $(call package_flags,--libs $(1),$(name))),$($(name)_LIBS)))
OPTIONAL_LIBS := $(call included_libs)
OPTIONAL_STATIC_LIBS := $(call included_libs,--static)
$(foreach name,$(INCLUDED),$(eval $(name)_CFLAGS := $(patsubst -I%,-isystem %,$(call package_flags,--cflags,$(name)))))

$(foreach name,$(INCLUDED),$(if $($(name)_HEADER),$(if $(shell $(CC) $($(name)_CFLAGS) $(CPPFLAGS) \
	$(addprefix -include ,$($(name)_HEADER)) -E -x c /dev/null >/dev/null 2>&1 || echo missing), \
	$(error $(CC) finds no $($(name)_HEADER) for WITH=$(name); on Debian, install $($(name)_DEBIAN)))))

# Only its own objects get a library's flags, so that adding one compiles little.
$(foreach name,$(filter-out plugins,$(INCLUDED)),$(foreach source,$(filter-out %.proto,$($(name)_SOURCES)), \
	$(eval $(BUILD)/obj/$(source:.c=.o): LIBRARY_CFLAGS += $($(name)_CFLAGS) -include minimal/linked.h)))
$(BUILD)/obj/data/text/%: LIBRARY_CFLAGS += $(jansson_CFLAGS)
$(BUILD)/obj/minimal/%: LIBRARY_CFLAGS += -Wno-unused-parameter
